package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheMeterWaitsAndLeavesNothingBehind(t *testing.T) {
	var terminal strings.Builder
	m := &meter{terminal: &terminal}
	m.showRead("Nodes", 500, new(int64(700)))
	require.Empty(t, terminal.String())
	m.reveal()
	m.showRead("pods", 500, nil)
	m.erase()
	require.Equal(t, "Reading Nodes: 500 of 1200"+eraseLine+"Reading pods: 500"+eraseLine, terminal.String())

	terminal.Reset()
	quick := &meter{terminal: &terminal}
	quick.show("Planning")
	quick.erase()
	quick.reveal()
	require.Empty(t, terminal.String())
}

func TestOnlyATerminalGetsAMeter(t *testing.T) {
	reader, pipe, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	defer pipe.Close()
	require.Nil(t, newMeter(pipe, pipe))
}
