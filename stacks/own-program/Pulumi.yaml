name: ml-platform
runtime: python
description: trainctl's workspace inside a team's own program
