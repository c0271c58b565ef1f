"""Convert the trained student to the shipped ONNX files: `python -m evals.classifier.export DIRECTORY`."""

import argparse
import shutil
import tempfile
from pathlib import Path

import torch
from onnxruntime.quantization import quantize_dynamic
from safetensors.torch import load_file

from evals.classifier.model import Model

WEIGHTS_DIRECTORY = Path(__file__).parents[2] / "throughline" / "inference" / "classifier" / "weights"


def export_model(model: Model, output_directory: Path) -> None:
    """Write the embeddings, lower layers and upper layers as separate graphs, so that inference can exit early."""
    for layer in model.layers:
        layer.freeze_positions(model.positions)
    ids = torch.tensor([[1, 50, 60, 70, 2]])
    states = model.run_embeddings(ids)[0]
    graphs = {
        "embeddings": (model.run_embeddings, ids, ["ids", "states", "filter"]),
        "lower": (model.run_lower, states, ["input", "states", "early"]),
        "upper": (model.run_upper, states, ["input", "sentence", "pair"]),
    }
    for name, (forward, example, tensor_names) in graphs.items():
        model.forward = forward
        with tempfile.TemporaryDirectory() as temporary_directory:
            float_path = Path(temporary_directory) / "float.onnx"
            torch.onnx.export(
                model,
                (example,),
                float_path,
                input_names=tensor_names[:1],
                output_names=tensor_names[1:],
                dynamic_axes={tensor: {1: "length"} for tensor in tensor_names if tensor not in ("filter", "pair")},
                dynamo=False,
            )
            # Without `reduce_range`, sums overflow on processors that lack VNNI, and predictions depend on the machine.
            quantize_dynamic(
                float_path,
                output_directory / f"{name}.onnx",
                op_types_to_quantize=["MatMul"],
                per_channel=True,
                reduce_range=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the directory that `prepare` and `train` wrote")
    parser.add_argument("--output", type=Path, default=WEIGHTS_DIRECTORY)
    arguments = parser.parse_args()
    model = Model(load_file(arguments.directory / "student-base.safetensors")).eval()
    model.load_state_dict(dict(model.named_buffers()) | load_file(arguments.directory / "student.safetensors"))
    arguments.output.mkdir(exist_ok=True)
    shutil.copy(arguments.directory / "tokenizer.json", arguments.output)
    export_model(model, arguments.output)


if __name__ == "__main__":
    main()
