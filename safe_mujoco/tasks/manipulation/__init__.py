"""Tasks for robot arms."""
