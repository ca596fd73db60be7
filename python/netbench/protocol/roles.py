"""The roles that the controller can start a worker in, as "module:Class" within the agent."""

HOST_INSPECTOR = "host_inspector:HostInspector"
LIBRARY_PROBER = "libraries:LibraryProber"
FLOW = "drivers.flow:FlowEnd"
JOB_RUNNER = "job_runner:JobRunner"
WATCHER = "watch.watcher:Watcher"
STACK_SAMPLER = "stacks.sampler:StackSampler"
SETUP = "setup.role:Setup"
