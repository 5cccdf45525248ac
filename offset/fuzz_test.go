package offset

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"testing"
	"unicode/utf8"
)

// FuzzFile reads its input as a whole file, and as the positions in a file with the right checksum.
func FuzzFile(f *testing.F) {
	stored, err := os.ReadFile("testdata/v1.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(stored)
	f.Add(bytes.Replace(stored, []byte("41"), []byte("42"), 1))
	for _, groups := range []string{`{"g":{"s":41,"t":-1},"":{}}`, `null`, `{"g":null}`, `{"g":{"s":-2}}`, `{"g":{"s":null}}`, "{\"g\":{\"\xff\":1}}"} {
		f.Add([]byte(groups))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkFile(t, data)
		if compact := new(bytes.Buffer); json.Compact(compact, data) == nil {
			checkFile(t, fmt.Appendf(nil, `{"version":1,"checksum":%q,"groups":%s}`, fileChecksum(compact.Bytes()), data))
		}
	})
}

func checkFile(t *testing.T, data []byte) {
	groups, err := decodeGroups(data)
	if err != nil {
		return
	}
	var layout fileLayout
	var written map[string]map[string]*int64
	var compact bytes.Buffer
	if json.Unmarshal(data, &layout) != nil || json.Compact(&compact, layout.Groups) != nil || json.Unmarshal(layout.Groups, &written) != nil ||
		layout.Checksum != fileChecksum(compact.Bytes()) || !utf8.Valid(layout.Groups) {
		t.Fatalf("%q is accepted", data)
	}
	for group, streams := range groups {
		for stream, position := range streams {
			if want := written[group][stream]; want == nil || *want != position || position < -1 {
				t.Errorf("%s gives the position %d", data, position)
			}
		}
	}
	groups = groups.with("g", map[string]int64{"saved": 7})
	saved, _ := groups.encode()
	if again, err := decodeGroups(saved); err != nil || !reflect.DeepEqual(again, groups) {
		t.Errorf("%v came back as %v: %v", groups, again, err)
	}
}
