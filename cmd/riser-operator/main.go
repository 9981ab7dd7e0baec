// Command riser-operator is "riser operator" without the code of the other commands, and so takes less memory.
package main

import (
	"riser.io/riser/internal/daemon"
	"riser.io/riser/internal/daemon/operatorcmd"
)

func main() { daemon.Main(operatorcmd.New()) }
