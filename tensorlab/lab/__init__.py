"""The lab: records what an engine does, and turns that into answers."""
