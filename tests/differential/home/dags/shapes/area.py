UNSET = object()
SETTINGS = {"scale": 1}


def square(side):
    return side * side * SETTINGS["scale"]


def or_default(value):
    return "default" if value is UNSET else value
