"""Seeded training jobs, run on stock and on patched torch. docs/generator.md has the rules."""
