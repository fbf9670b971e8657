# For W&B's own agent. All of this file is uploaded, so the manifest is named outside it:
#   wandb sweep FILE && MANIFEST=manifest.csv wandb agent SWEEP_ID
project: ocumetry
program: ocumetry
method: bayes
metric:
  name: val/iou
  goal: maximize
parameters:
  loss:
    values: [dice_ce, boundary_aware]
  model.optimizer.lr:
    distribution: log_uniform_values
    min: 0.0001
    max: 0.01
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - train
  - experiment=segment
  - data.manifest=${oc.env:MANIFEST,manifest.csv}
  - logger.mode=online
  - ${args_no_hyphens}
