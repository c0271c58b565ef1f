"""The embedder, the local reader and language models."""

import os

# Unless this is set before it is imported, ONNX Runtime stores a device id and reports its use to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The hub's client would describe this machine in each download's request.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
