package display

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestLineAndText(t *testing.T) {
	for _, c := range []struct{ in, line, text string }{
		{"plain <b> é 日本 \\n", `plain <b> é 日本 \n`, `plain <b> é 日本 \n`},
		{"a\n\tb\r", `a\n\tb\r`, "a\n\tb\\r"},
		{"\x1b[2J\u009b\x7f\x00", `\x1b[2J\u009b\x7f\x00`, `\x1b[2J\u009b\x7f\x00`},
		{"\u202e\u200b\U000e0041", `\u202e\u200b\U000e0041`, `\u202e\u200b\U000e0041`},
		{"caf\xe9 \uFFFD", "caf\\xe9 \uFFFD", "caf\\xe9 \uFFFD"},
	} {
		if line, text := Line(c.in), Text(c.in); line != c.line || text != c.text {
			t.Errorf("%q became %q and %q, want %q and %q", c.in, line, text, c.line, c.text)
		}
	}
}

func TestTruncateCutsBetweenCharacters(t *testing.T) {
	const text = "aé日😀z"
	for limit := range len(text) {
		kept, cut := strings.CutSuffix(Truncate(text, limit), "...")
		if !cut || !utf8.ValidString(kept) || !strings.HasPrefix(text, kept) || len(kept) > limit || len(kept) <= limit-utf8.UTFMax {
			t.Errorf("a limit of %d kept %q", limit, kept)
		}
	}
	if got := Truncate(text, len(text)); got != text {
		t.Errorf("a text that fits became %q", got)
	}
}

func TestNewBody(t *testing.T) {
	deep := strings.Repeat("[", 9000) + strings.Repeat("]", 9000)
	for name, c := range map[string]struct {
		body  string
		limit int
		want  Body
	}{
		"empty":              {"", 10, Body{"text", "", false}},
		"JSON":               {` {"n":9007199254740993,"s":"[\"["}` + "\n", 0, Body{"JSON", "{\n  \"n\": 9007199254740993,\n  \"s\": \"[\\\"[\"\n}", false}},
		"JSON that is cut":   {`{"a":1,"b":2}`, 10, Body{"JSON", "{\n  \"a\": 1...", true}},
		"JSON with a bidi":   {"\"\u202e\"", 0, Body{"JSON", `"\u202e"`, false}},
		"broken JSON":        {`{"a":`, 0, Body{"text", `{"a":`, false}},
		"too deep to indent": {deep, 0, Body{"text", deep, false}},
		"text that fits":     {"éé", 4, Body{"text", "éé", false}},
		"text that is cut":   {"ééé", 3, Body{"text", "é...", true}},
		"Latin-1":            {"caf\xe9", 0, Body{"text", `caf\xe9`, false}},
		"binary":             {"\x00\x01A", 0, Body{"binary", "00000000  00 01 41" + strings.Repeat(" ", 42) + "|..A|\n", false}},
		"binary that is cut": {"\x00\x01AB", 3 * binaryShare, Body{"binary", "00000000  00 01 41" + strings.Repeat(" ", 42) + "|..A|\n", true}},
	} {
		if got := NewBody([]byte(c.body), c.limit); got != c.want {
			t.Errorf("%s: got %s %.200q %v, want %s %.200q %v", name, got.Kind, got.Text, got.Cut, c.want.Kind, c.want.Text, c.want.Cut)
		}
	}
}

func TestWhatIsText(t *testing.T) {
	for body, want := range map[string][2]bool{
		"a\tb\r\n": {true, true}, "caf\xe9": {false, true}, "a\x00": {false, false}, "\x1b[2J": {false, false}, "\xff\xfe\xfd\xfca": {false, false},
	} {
		if got := [2]bool{IsText([]byte(body)), LooksLikeText([]byte(body))}; got != want {
			t.Errorf("%q: IsText and LooksLikeText are %v, want %v", body, got, want)
		}
	}
}

func TestRanges(t *testing.T) {
	if got := Ranges([]int{0, 1, 2, 5, 7, 8}, "-", ","); got != "0-2,5,7-8" {
		t.Errorf("got %q", got)
	}
}
