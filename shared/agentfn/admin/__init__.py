"""Work on whole owners or the whole store: export, erase, rekey and probes."""
