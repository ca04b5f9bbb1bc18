"""One module for each kind of file or folder that `--dataset PATH` opens."""
