"""Native tasks: initial states, actions, observations and rewards, for both back ends."""
