package offset

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"os"

	"github.com/ackq/ackq/internal/exactjson"
)

const fileVersion = 1

// fileGroups holds positions by group and then by stream.
type fileGroups map[string]map[string]int64

// fileLayout is what is on the disk. Any later format must stay a JSON object
// with a version, or this code would report it as damaged.
type fileLayout struct {
	Version  int             `json:"version"`
	Checksum string          `json:"checksum"`
	Groups   json.RawMessage `json:"groups"`
}

// A damageError says what is wrong with a file's content.
type damageError string

func (d damageError) Error() string { return string(d) }

// with returns a copy that has these positions too.
func (g fileGroups) with(group string, positions map[string]int64) fileGroups {
	streams := map[string]int64{}
	maps.Copy(streams, g[group])
	maps.Copy(streams, positions)
	next := maps.Clone(g)
	next[group] = streams
	return next
}

func (g fileGroups) encode() ([]byte, error) {
	groups, err := json.Marshal(g)
	if err != nil {
		return nil, err
	}
	data, err := json.MarshalIndent(fileLayout{fileVersion, fileChecksum(groups), groups}, "", "  ")
	return append(data, '\n'), err
}

func readGroups(path string) (fileGroups, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return decodeGroups(data)
}

func decodeGroups(data []byte) (fileGroups, error) {
	if len(data) == 0 {
		return nil, damageError("it is empty")
	}
	var layout fileLayout
	// A field of the wrong type does not keep the version from being read.
	err := json.Unmarshal(data, &layout)
	if layout.Version > fileVersion {
		return nil, fmt.Errorf("it has format version %d, and this release of ackq reads only version %d: upgrade ackq", layout.Version, fileVersion)
	}
	if err != nil {
		return nil, damageError(err.Error())
	}
	if layout.Version != fileVersion {
		return nil, damageError("it has no valid format version")
	}
	// White space is left out, so that changed line endings do no harm.
	var compact bytes.Buffer
	if json.Compact(&compact, layout.Groups) != nil || fileChecksum(compact.Bytes()) != layout.Checksum {
		return nil, damageError("its checksum does not match")
	}
	return decodePositions(layout.Groups)
}

// decodePositions refuses what Save would not have written.
func decodePositions(data []byte) (fileGroups, error) {
	var stored map[string]map[string]*int64 // or null would be read as 0
	if exactjson.CheckText(data) != nil || json.Unmarshal(data, &stored) != nil || stored == nil {
		return nil, damageError("it holds no table of positions")
	}
	groups := fileGroups{}
	for group, streams := range stored {
		groups[group] = map[string]int64{}
		for stream, position := range streams {
			if position == nil || *position < -1 {
				return nil, damageError(fmt.Sprintf("group %q has no valid position for stream %q", group, stream))
			}
			groups[group][stream] = *position
		}
	}
	return groups, nil
}

func fileChecksum(groups []byte) string {
	return fmt.Sprintf("crc32:%08x", crc32.ChecksumIEEE(groups))
}
