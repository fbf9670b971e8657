# hydra/launcher=slurm: one task for each GPU of each node, requeued when its time runs out.
defaults:
  - submitit_slurm

name: ocumetry
nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${trainer.devices}
cpus_per_task: 4
timeout_min: 240
max_num_timeout: 20
