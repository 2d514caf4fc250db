# A sample configuration, with every key. Only Nodes is required; docs/configuration.md has the rest.
# The daemons read it when they start.

# What jobs see in CRANE_CLUSTER_NAME. The default is crane.
ClusterName: crane

# The folder for the store, the sockets and the spools. A relative path starts from this file's
# folder. The default is /var/lib/crane.
CraneBaseDir: /var/lib/crane

# The time from a job's SIGTERM to its SIGKILL. The default is 30s.
KillWait: 30s

# How long after its limit a job gets SIGTERM. Warnings still count back from the limit itself.
# Anything but 0, the default, needs a unit: 30s, 5m.
OverTimeLimit: 0

# Each node is one `craned --node NAME` on the controller's host. Memory is in MiB, or has K, M, G or T.
Nodes:
  - name: n[1-2]
    cpu: 8
    memory: 16G
  - name: big1
    cpu: 32
    memory: 256G

# Without this key there is one partition, main, with every node and no limits.
Partitions:
  - name: main
    # A host list, or ALL.
    nodes: ALL
    # The longest limit that a job may ask for. The default is UNLIMITED.
    MaxTime: 2-00:00:00
    # The limit of a job without --time. The default is MaxTime.
    DefaultTime: 1h
  - name: short
    nodes: n[1-2]
    MaxTime: 30m
    # For a job that asks for no memory. The default is its CPUs' share of the node's.
    DefaultMemPerCpu: 1G

# For a job without --partition. The default is main if there is one, or else the first.
DefaultPartition: main
