"""DeBERTa-v3 for short inputs, with a sentence head and a pair head. The teachers and the student share it.

The Transformers implementation projects 512 relative positions in every layer, which costs more than the rest of the
network on one sentence. This one projects only the distances that occur, and exports them as int8 tables.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

Weights = dict[str, Tensor]

WORD_EMBEDDINGS = "deberta.embeddings.word_embeddings.weight"
_ENCODER = "deberta.encoder"
HEAD_SIZE = 64
# The columns are defined in throughline.inference.classifier.encoding, which the training machine need not import.
BINARY_COLUMN_COUNT, CATEGORY_COUNT = 3, 8
# The early-exit head reads the output of this many layers.
LOWER_LAYER_COUNT = 4
# The base model has an exact embedding for each distance up to this one. Longer distances are clamped.
MAX_DISTANCE = 127
_ZERO_DISTANCE_INDEX = 256
FILTER_WIDTH = 96
DROPOUT = 0.1


class EncoderLayer(nn.Module):
    def __init__(self, base: Weights, name: str) -> None:
        super().__init__()
        self.query = _load_linear(base, f"{name}.attention.self.query_proj")
        self.key = _load_linear(base, f"{name}.attention.self.key_proj")
        self.value = _load_linear(base, f"{name}.attention.self.value_proj")
        self.attention_output = _load_linear(base, f"{name}.attention.output.dense")
        self.attention_norm = _load_layer_norm(base, f"{name}.attention.output.LayerNorm")
        self.intermediate = _load_linear(base, f"{name}.intermediate.dense")
        self.output = _load_linear(base, f"{name}.output.dense")
        self.output_norm = _load_layer_norm(base, f"{name}.output.LayerNorm")
        self.register_buffer("tables", None)
        self.register_buffer("table_scales", None)

    def freeze_positions(self, positions: Tensor) -> None:
        """Precompute the query and key projections of `positions` as int8 tables, for export."""
        tables = torch.stack([self.query(positions), self.key(positions)]).detach()
        self.table_scales = tables.abs().amax(1, keepdim=True) / 127
        self.tables = (tables / self.table_scales).round().to(torch.int8)

    def forward(self, states: Tensor, positions: Tensor, rows: Tensor, offsets: Tensor, mask: Tensor | None) -> Tensor:
        if self.tables is None:
            position_query, position_key = self.query(positions[rows]), self.key(positions[rows])
        else:
            position_query, position_key = (self.tables[:, rows].float() * self.table_scales).unbind()
        query, key, value = (self._split_heads(project(states)) for project in (self.query, self.key, self.value))
        content_to_position = query @ self._split_heads(position_key[None]).transpose(2, 3)
        position_to_content = key @ self._split_heads(position_query[None]).transpose(2, 3)
        scores = query @ key.transpose(2, 3) + content_to_position.gather(3, offsets)
        scores = scores + position_to_content.gather(3, offsets.transpose(2, 3)).transpose(2, 3)
        scores = scores * (3 * HEAD_SIZE) ** -0.5
        if mask is not None:
            scores = scores + mask
        attended = self.attention_output((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))
        states = self.attention_norm(states + functional.dropout(attended, DROPOUT, self.training))
        transformed = self.output(functional.gelu(self.intermediate(states)))
        return self.output_norm(states + functional.dropout(transformed, DROPOUT, self.training))

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.reshape(states.shape[0], -1, self.query.out_features // HEAD_SIZE, HEAD_SIZE).transpose(1, 2)


class FilterHead(nn.Module):
    """A convolutional classifier on the word embeddings. It costs under 1% of the layers, and rejects most input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(width, FILTER_WIDTH)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(FILTER_WIDTH, FILTER_WIDTH, 3, padding=dilation, dilation=dilation) for dilation in (1, 2)
        )
        self.hidden = nn.Linear(2 * FILTER_WIDTH, FILTER_WIDTH)
        self.output = nn.Linear(FILTER_WIDTH, BINARY_COLUMN_COUNT + CATEGORY_COUNT)

    def forward(self, states: Tensor, is_token: Tensor) -> Tensor:
        features = self.projection(states).transpose(1, 2) * is_token
        for convolution in self.convolutions:
            features = (features + functional.gelu(convolution(features))) * is_token
        pooled = torch.cat([features.relu().amax(2), features.sum(2) / is_token.sum(2)], 1)
        return self.output(functional.gelu(self.hidden(functional.dropout(pooled, DROPOUT, self.training))))


class Model(nn.Module):
    """`base` holds the weights of an NLI cross-encoder, with one word embedding for each token of our vocabulary."""

    def __init__(self, base: Weights) -> None:
        super().__init__()
        base = {name: tensor.float() for name, tensor in base.items()}
        embeddings = base[WORD_EMBEDDINGS]
        width = embeddings.shape[1]
        self.head_count = width // HEAD_SIZE
        self.register_buffer("mean_embedding", embeddings.mean(0))
        packed, scales = _quantize_to_four_bits(embeddings - self.mean_embedding)
        self.register_buffer("packed_embeddings", packed)
        self.register_buffer("embedding_scales", scales)
        positions = _load_layer_norm(base, f"{_ENCODER}.LayerNorm")(base[f"{_ENCODER}.rel_embeddings.weight"]).detach()
        first, last = _ZERO_DISTANCE_INDEX - MAX_DISTANCE, _ZERO_DISTANCE_INDEX + MAX_DISTANCE
        self.register_buffer("positions", positions[first : last + 1])
        self.embedding_norm = _load_layer_norm(base, "deberta.embeddings.LayerNorm")
        layer_count = sum(name.endswith("intermediate.dense.weight") for name in base)
        self.layers = nn.ModuleList(EncoderLayer(base, f"{_ENCODER}.layer.{index}") for index in range(layer_count))
        self.filter_head = FilterHead(width)
        self.early_head = nn.Linear(width, BINARY_COLUMN_COUNT + CATEGORY_COUNT)
        self.sentence_head = nn.Linear(width, BINARY_COLUMN_COUNT + CATEGORY_COUNT)
        self.pooler = _load_linear(base, "pooler.dense")
        # Conflict and change start as contradiction, duplicate as entailment, and compatible as neutral.
        self.pair_head = nn.Linear(width, 4)
        self.pair_head.load_state_dict(
            {part: base[f"classifier.{part}"][[0, 0, 1, 2]] / 2 for part in ("weight", "bias")}
        )

    def run_embeddings(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embedding of each token, and the filter head's logits for each input."""
        packed = self.packed_embeddings[ids].float()
        high = (packed / 16).floor()
        embeddings = (torch.cat([high, packed - high * 16], -1) - 7.5) * self.embedding_scales[ids]
        states = functional.dropout(self.embedding_norm(embeddings + self.mean_embedding), DROPOUT, self.training)
        return states, self.filter_head(states.detach(), (ids != 0)[:, None].float())

    def run_lower(self, states: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the hidden states after the lower layers, and the early-exit head's logits for each token."""
        states = self._run_layers(self.layers[:LOWER_LAYER_COUNT], states, mask)
        return states, self.early_head(states)

    def run_upper(self, states: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the sentence logits for each token, and the pair logits for each input."""
        states = self._run_layers(self.layers[LOWER_LAYER_COUNT:], states, mask)
        return self.sentence_head(states), self.pair_head(functional.gelu(self.pooler(states[:, 0])))

    def _run_layers(self, layers: nn.ModuleList, states: Tensor, mask: Tensor | None) -> Tensor:
        length = states.shape[1]
        indexes = torch.arange(length, device=states.device)
        rows = torch.arange(1 - length, length, device=states.device).clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
        offsets = (indexes[:, None] - indexes + length - 1).expand(states.shape[0], self.head_count, length, length)
        for layer in layers:
            states = layer(states, self.positions, rows, offsets, mask)
        return states


def _load_linear(base: Weights, name: str) -> nn.Module:
    return _load_parameters(nn.Linear(*reversed(base[f"{name}.weight"].shape)), base, name)


def _load_layer_norm(base: Weights, name: str) -> nn.Module:
    return _load_parameters(nn.LayerNorm(len(base[f"{name}.weight"]), eps=1e-7), base, name)


def _load_parameters(module: nn.Module, base: Weights, name: str) -> nn.Module:
    module.load_state_dict({part: base[f"{name}.{part}"] for part in ("weight", "bias")})
    return module


def _quantize_to_four_bits(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Return two values per byte, and a scale per row. Embeddings are frozen, so training sees the shipped values."""

    def quantize(scales: Tensor) -> Tensor:
        return (vectors / scales + 7.5).round().clamp(0, 15)

    candidates = torch.stack([vectors.abs().amax(1, keepdim=True) / steps for steps in (7.5, 8.5, 10, 12)])
    errors = torch.stack([((quantize(scales) - 7.5) * scales - vectors).norm(dim=1) for scales in candidates])
    scales = candidates[errors.argmin(0), torch.arange(len(vectors))]
    high, low = quantize(scales).to(torch.uint8).chunk(2, 1)
    return high * 16 + low, scales
