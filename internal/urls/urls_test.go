package urls

import (
	"net/url"
	"slices"
	"strings"
	"testing"
)

func TestSplitLeavesASingleURLAsItIs(t *testing.T) {
	for _, text := range []string{
		"amqp://", "amqp:///app", "amqp://:5673", "amqp://u:a,b;c'@host/", "amqp://u:a@b,c@host", "amqp://host/a,b;",
		"amqp://host/it's'", "amqp://::1:5672", "amqp://[::1]", "amqp://bücher.example", "amqp://host?certfile=a,b",
	} {
		if got, err := Split(text); err != nil || !slices.Equal(got, []string{text}) {
			t.Errorf("%s became %q, %v", text, got, err)
		}
	}
}

func TestSplitRepeatsAllButTheHost(t *testing.T) {
	got, err := Split(`'amqp://u:a,b@h1,h2/v?x=1', 'amqps://h3'`)
	if want := []string{"amqp://u:a,b@h1/v?x=1", "amqp://u:a,b@h2/v?x=1", "amqps://h3"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzSplit(f *testing.F) {
	for _, seed := range []string{"", `"`, "[amqp://]", ",amqp://,", "amqp://u:p@h1, ,h2/", "a,b;c'@"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := Split(text); (err == nil) == (len(got) == 0) {
			t.Fatalf("got %q and %v", got, err)
		}
		prefix := "amqp://" + url.UserPassword("u", text).String() + "@"
		if got, err := Split(prefix + "h1,h2/"); err != nil || strings.Join(got, " ") != prefix+"h1/ "+prefix+"h2/" {
			t.Fatalf("with it as the password, got %q, %v", got, err)
		}
	})
}
