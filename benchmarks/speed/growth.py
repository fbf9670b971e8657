"""The same commands on more and more images: copies of the manifests' patients, run once each."""

from functools import partial

from data_sets import DataSets
from features import SMALL_RUN
from stopwatch import OCUMETRY, Stopwatch

VERIFIER = ["experiment=verify", "network.encoder=test_resnet", "network.pretrained=false"]


def growth(watch: Stopwatch, data: DataSets, options) -> None:
    """The networks that train are small, so that whatever else grows will show."""
    model = data.folder / "small.onnx"
    for count in options.sizes:
        command = partial(watch.command, repeats=1, images=count)
        manifest = data.grown(data.masks, count)
        command("data check", "data", "check", manifest)
        epoch = ["train", "network=tiny_unet", "data.pixels=16384", "data.batch_size=32"]
        epoch += ["trainer.accelerator=cpu"]
        epoch += ["trainer.max_epochs=1", "logger=csv", f"data.manifest='{manifest}'", "out=out"]
        command("an epoch, with reading and validation", *epoch)
        if not model.exists():
            run = watch.out.rename(data.folder / "small")
            watch.run([*OCUMETRY, "export", run, "--out", model])
        command("the same on two ranks", *epoch, "trainer.devices=2")
        command("predict", "predict", model, manifest, "--out", "out")

        manifest = data.grown(data.scans, count)
        source = ["--from-labels"] if "mask" in data.scans else ["--model", "starter"]
        command(f"ubm measure {source[0]}", "ubm", "measure", manifest, *source, "--out", "out")

        manifest = data.grown(data.photos, count, distinct=True)
        verifier = [*VERIFIER, *SMALL_RUN[1:], f"data.manifest='{manifest}'", "out=out"]
        command("a verifier's epoch and validation", "train", *verifier)
        cropped = ["--cropped"] * data.cropped
        command("onh benchmark", "onh", "benchmark", manifest, "--out", "out", *cropped)
