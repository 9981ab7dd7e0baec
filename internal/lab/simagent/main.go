// Command simagent is riser-agent for a simulated host. It holds none of the lab's other code, so it takes as much memory as that program.
package main

import (
	"riser.io/riser/internal/daemon"
	"riser.io/riser/internal/daemon/agentcmd"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/lab/simhost"
)

func main() { daemon.Main(agentcmd.New(simhost.Open, family.Vendors())) }
