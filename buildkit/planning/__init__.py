"""From facts and options to a plan. Pure: nothing here looks at the machine or the network."""
