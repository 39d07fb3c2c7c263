"""Seeded training jobs, run on stock and on patched torch. See docs/development/generator.md."""
