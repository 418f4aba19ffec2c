"""The `VecEnv` protocol, its implementations, and the factories that build them."""
