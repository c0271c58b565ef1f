"""Loads the reflection models, and reflects on one pool."""

from throughline.config import Settings
from throughline.db.session import Session
from throughline.errors import UnavailableError
from throughline.inference.classifier.service import load_classifier
from throughline.inference.embeddings.factory import load_embedder
from throughline.memory.reflection.comparison import ReflectionModels, ReflectionPass


def load_reflection_models(settings: Settings, *, is_background: bool = True) -> ReflectionModels:
    """Load the classifier and the embedder. The embedder is None if it is unavailable."""
    embedder = load_embedder(settings, is_background=is_background)
    try:
        embedder.embed(["ready?"])
    except UnavailableError:
        return ReflectionModels(load_classifier(), None)
    return ReflectionModels(load_classifier(), embedder)


def reflect_pool(db: Session, pool: str, models: ReflectionModels) -> int:
    """Reflect on `pool` in the caller's transaction, and return the number of pairs labelled."""
    pair_count = 0
    with db.bypass_scope() as unscoped_db:
        reflection = ReflectionPass(unscoped_db, pool, models)
        while reflection.remaining:
            pair_count += reflection.run_slice(db)
    return pair_count
