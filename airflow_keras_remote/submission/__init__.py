"""From a request to a job that can be followed. Every way in comes through here. Private."""
