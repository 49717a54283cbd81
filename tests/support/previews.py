def inputs(found, kind):
    """Of each resource of this kind in a preview."""
    return [resource["inputs"] for resource in found["resources"] if resource["type"].endswith(f":{kind}")]
