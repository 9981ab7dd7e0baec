package host

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFileThatGivesOnlyWholeLinesIsReadToItsEnd(t *testing.T) {
	const line = "0x001a2b00 : 0x00001000 : R\n"
	list := strings.Repeat(line, 500)
	rest := list
	// The driver keeps one byte of the room for the end of a string.
	data, err := readAll(func(room []byte) (int, error) {
		n := copy(room[:(len(room)-1)/len(line)*len(line)], rest)
		rest = rest[n:]
		return n, nil
	})
	require.NoError(t, err)
	require.Equal(t, list, string(data))
}
