"""The adapter for GitHub Copilot Chat in VS Code."""
