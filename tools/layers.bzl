"""Which folders may use which. docs/architecture.md has the same table in words."""

# The longest key that a folder lies under applies to it. A value names a folder with all that is
# under it, or one library. Every folder may use `base`, and the other folders under its own key.
MAY_USE = {
    "artifacts": ["protocol"],
    "base": [],
    "benchmarks": ["client/rpc", "compiler/loop", "protocol"],
    "client": ["artifacts", "compiler", "coordinator", "protocol", "runtime", "worker"],
    "client/rpc": ["protocol"],
    "compiler": ["protocol/bundle", "protocol/checkpoint", "protocol/schema"],
    "compiler/driver": ["compiler", "fusion", "protocol/bundle", "protocol/schema"],
    "coordinator": ["artifacts", "protocol"],
    "fusion": ["compiler/ir", "compiler/passes:manager"],
    "integrations": [],
    "protocol": [],
    "runtime": ["protocol/bundle", "protocol/checkpoint", "protocol/signing"],
    "tests": ["artifacts", "client", "compiler", "coordinator", "fusion", "protocol", "runtime", "worker"],
    "tools": ["client", "protocol"],
    "worker": ["artifacts/bundle", "compiler", "protocol", "runtime"],
}

def _is_under(label, folder):
    return label == folder or label.startswith((folder + "/", folder + ":"))

def _group(layer):
    return "layer_" + layer.replace("/", "_")

# buildifier: disable=unnamed-macro
def layer_groups():
    """Declares a package group for each key of MAY_USE."""
    for layer in MAY_USE:
        inner = [other for other in MAY_USE if other != layer and _is_under(other, layer)]
        native.package_group(
            name = _group(layer),
            packages = ["//{}/...".format(layer)] + ["-//{}/...".format(other) for other in inner],
        )

def users_of(name):
    """The visibility of a library of the present package."""
    label = native.package_name() + ":" + name
    return [
        Label("//tools:" + _group(layer))
        for layer, folders in MAY_USE.items()
        if any([_is_under(label, folder) for folder in folders + [layer, "base"]])
    ]
