# Fine-tunes distilgpt2 on a text file, with DDP on two spot nodes.
#
#   trainctl up stacks/finetune --cloud gcp --detach
#   trainctl preempt --node 1        # a drill: no step is lost
#   trainctl wait && trainctl download -o results
#
# For your own text or model:  --set inputs.text=./my.txt --set env.MODEL=openai-community/gpt2
name: finetune
resources: {nodes: 2, gpus: t4, spot: true}
boot_image: {pip: [transformers]}
inputs:
  # Shakespeare's plays, as collected for Andrej Karpathy's char-rnn
  text: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt
env: {MODEL: distilbert/distilgpt2}
run: torchrun finetune.py --model "$MODEL" --text "$TRAINCTL_INPUT_DIR/text" --steps 500
limits: {time: 2h, idle_gpu: 30m}
