"""Records the modules, names and signatures of real wheels in `patches/moves/index/`. See docs/new-release.md."""
