"""The ``keras_remote`` connection type."""
