"""Compiles models with Ingot. An action's output depends only on its declared inputs."""

load("@rules_cc//cc:defs.bzl", "cc_library")

_COMPILER = attr.label(default = Label("//:compiler"), allow_single_file = True, cfg = "exec")

def _bundle(ctx):
    if "cpu" in ctx.attr.targets:
        fail("plain 'cpu' is whichever machine runs the action; name one, such as 'cpu:x86-64-v3'")
    bundle = ctx.actions.declare_file(ctx.label.name + ".bundle")
    flags = ["--target=" + target for target in ctx.attr.targets] + ctx.attr.options
    flags += ["--budget=" + budget for budget in ctx.attr.budgets]
    flags += ["--tuning=" + table.path for table in ctx.files.tuning]
    flags += ["--calibration=" + table.path for table in ctx.files.calibration]
    ctx.actions.run(
        executable = ctx.file._compiler,
        arguments = ["compile", ctx.file.model.path, "-o", bundle.path] +
                    [ctx.expand_location(flag, ctx.attr.data) for flag in flags],
        inputs = [ctx.file.model] + ctx.files.data + ctx.files.tuning + ctx.files.calibration,
        outputs = [bundle],
        mnemonic = "IngotCompile",
        progress_message = "Compiling the model %{label}",
    )
    return [DefaultInfo(files = depset([bundle]), runfiles = ctx.runfiles([bundle]))]

ingot_bundle = rule(
    doc = "Compiles a model into NAME.bundle.",
    implementation = _bundle,
    attrs = {
        "model": attr.label(allow_single_file = True, mandatory = True),
        "targets": attr.string_list(
            doc = "What --target takes. A profile is $(location LABEL), and is also in `data`.",
            allow_empty = False,
            mandatory = True,
        ),
        "options": attr.string_list(doc = "Other flags of `ingot compile`; $(location) works."),
        "budgets": attr.string_list(doc = "What --budget takes: KEY=N at most, KEY==N exactly."),
        "tuning": attr.label_list(doc = "Tables from `ingot tune`.", allow_files = [".json"]),
        "calibration": attr.label(
            doc = "A table from `ingot calibrate`, for --precision=int8 or f16 in `options`.",
            allow_single_file = [".json"],
        ),
        "data": attr.label_list(doc = "External weights and other files read.", allow_files = True),
        "_compiler": _COMPILER,
    },
)

def _convert(ctx):
    bundle = ctx.file.bundle
    ctx.actions.run(
        executable = ctx.file._compiler,
        arguments = ctx.attr.command + [bundle.path, "-o", ctx.outputs.source.path],
        inputs = [bundle],
        outputs = [ctx.outputs.source, ctx.outputs.header],
        mnemonic = "IngotEmbed",
        progress_message = "Embedding the model %{label}",
    )

_ingot_convert = rule(
    implementation = _convert,
    attrs = {
        "bundle": attr.label(allow_single_file = True, mandatory = True),
        "command": attr.string_list(mandatory = True),
        "source": attr.output(mandatory = True),
        "header": attr.output(mandatory = True),
        "_compiler": _COMPILER,
    },
)

def _library(name, bundle, command, source, **kwargs):
    _ingot_convert(
        name = name + "_embed",
        bundle = bundle,
        command = command,
        source = source,
        header = name + ".h",
        testonly = kwargs.get("testonly"),
        tags = kwargs.get("tags"),
    )
    cc_library(name = name, srcs = [source], hdrs = [name + ".h"], **kwargs)

def _identifier(name):
    return "".join([c if c.isalnum() else "_" for c in name.elems()])

def ingot_cc_library(name, bundle, loader = Label("//:loader"), **kwargs):
    """A library that holds a bundle. Its header NAME.h declares NAME_bundle and NAME_bundle_size.

    Args:
      name: Of the library, its header and its symbols.
      bundle: An `ingot_bundle`, or a .bundle file.
      loader: "@ingot//:core" for firmware.
      **kwargs: Passed to `cc_library`.
    """
    command = ["embed", "--name", _identifier(name) + "_bundle"]
    deps = [loader] + kwargs.pop("deps", [])
    _library(name, bundle, command, name + ".c", deps = deps, **kwargs)

def ingot_object_library(name, bundle, target = None, **kwargs):
    """A library of plain object code, which needs no loader. Its header NAME.h declares NAME_run.

    Args:
      name: Of the library, its header and its symbols.
      bundle: An `ingot_bundle`, or a .bundle file.
      target: Which CPU variant, if the bundle has several.
      **kwargs: Passed to `cc_library`.
    """
    command = ["object", "--name", _identifier(name)] + (["--target", target] if target else [])
    _library(name, bundle, command, name + ".o", **kwargs)
