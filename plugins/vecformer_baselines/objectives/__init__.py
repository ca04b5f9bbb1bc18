"""One file per objective. Each opens with its paper, its mechanism and our departures."""
