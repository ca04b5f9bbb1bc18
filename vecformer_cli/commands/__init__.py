"""One module per verb: parse, call one library function, print. None imports torch until it runs."""
