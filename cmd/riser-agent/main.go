// Command riser-agent is "riser agent" without the code of the other commands, which every node would keep in memory.
package main

import (
	"riser.io/riser/internal/daemon"
	"riser.io/riser/internal/daemon/agentcmd"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/host"
)

func main() { daemon.Main(agentcmd.New(host.Local, family.Vendors())) }
