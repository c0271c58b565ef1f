"""Scores the language model in your config.toml on the stories: `python -m evals.language_model [--config FILE]`.

It needs [models.extract], and sends only invented text, under the file's daily cap. It runs in a throwaway workspace,
so `status` does not count what it spends.
"""

import argparse
import shutil
import sys
from pathlib import Path

from evals import stories
from throughline.config import get_settings_path
from throughline.db.workspace import Workspace
from throughline.errors import InvalidInputError, ThroughlineError
from throughline.inference.llm.budget import get_spending
from throughline.inference.llm.client import LLM_CALLER
from throughline.jobs.llm import list_unconsented_work, record_consents
from throughline.paths import get_workspace_directory


def score_model(config_path: Path) -> None:
    """Process the stories with the models in `config_path`, and print the scores and the cost."""

    def configure_workspace(workspace: Workspace) -> None:
        shutil.copy(config_path, get_settings_path(workspace.home))
        if not workspace.settings.models.extract:
            raise InvalidInputError(f"{config_path} needs [models.extract].")
        record_consents(workspace, list_unconsented_work(workspace))

    all_stories = stories.read_stories()
    with stories.create_story_workspace(all_stories, configure_workspace) as workspace:
        stories.print_scores(workspace, all_stories)
        with workspace.transaction(LLM_CALLER) as db:
            print(get_spending(db))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=get_settings_path(get_workspace_directory()))
    try:
        score_model(parser.parse_args().config)
    except (ThroughlineError, FileNotFoundError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
