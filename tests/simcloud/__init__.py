"""A simulated cloud on loopback, built to be hard to fool.

The real Pulumi engine runs the real program against a stand-in provider. Nodes boot from the rendered cloud-init
and nothing else. The rules come from the vendors' schemas and documentation, so nothing here imports the product.
"""
