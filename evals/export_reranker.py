"""Exports the reranker's ONNX graph: `python -m evals.export_reranker`. It needs torch, transformers and onnx.

The graph holds no weights. It declares each one as an external initializer, which `Reranker` supplies from the
published safetensors file.
"""

import io
from pathlib import Path

import onnx
import torch
from transformers import AutoModelForSequenceClassification

_REPOSITORY = "cross-encoder/ms-marco-MiniLM-L6-v2"
_GRAPH_PATH = Path(__file__).parents[1] / "throughline/inference/reranker.onnx"
_INPUT_NAMES = ["input_ids", "attention_mask", "token_type_ids"]


def main() -> None:
    model = AutoModelForSequenceClassification.from_pretrained(
        _REPOSITORY, attn_implementation="eager", use_kernels=False
    ).eval()
    token_ids, buffer = torch.ones(1, 8, dtype=torch.long), io.BytesIO()
    # Constant folding would replace the weights by transposed copies under generated names.
    torch.onnx.export(
        model,
        (token_ids, token_ids.clone(), token_ids.clone()),
        buffer,
        input_names=_INPUT_NAMES,
        output_names=["logits"],
        dynamic_axes={name: {1: "token_count"} for name in _INPUT_NAMES},
        do_constant_folding=False,
        opset_version=17,
        dynamo=False,
    )
    graph = onnx.load_from_string(buffer.getvalue())
    for tensor in graph.graph.initializer:
        if tensor.name in dict(model.named_parameters()):
            onnx.external_data_helper.set_external_data(tensor, "model.safetensors")
            tensor.ClearField("raw_data")
    _GRAPH_PATH.write_bytes(graph.SerializeToString())


if __name__ == "__main__":
    main()
