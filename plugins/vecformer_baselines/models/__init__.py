"""One file per model. Each opens with its paper, its mechanism and our departures."""
