package acking_test

import (
	"encoding/json"
	"flag"
	"io"
	"strings"
	"testing"

	"github.com/ackq/ackq/acking"
)

func TestZeroIsManual(t *testing.T) {
	if m := acking.Mode(0); m != acking.Manual {
		t.Errorf("the zero Mode is %v", m)
	}
}

func TestUnmarshalText(t *testing.T) {
	for want, texts := range map[acking.Mode][]string{
		acking.Manual: {"manual", "MANUAL", ""},
		acking.Auto:   {"auto", " Auto\n"},
	} {
		for _, text := range texts {
			got := acking.Mode(-1)
			if err := got.UnmarshalText([]byte(text)); got != want || err != nil {
				t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
			}
		}
	}
}

func TestUnknownTextChangesNothing(t *testing.T) {
	for _, text := range []string{"automatic", "1", "true"} {
		m := acking.Auto
		if err := m.UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), text) || m != acking.Auto {
			t.Errorf("%q gives %v, %v; want auto and an error that quotes it", text, m, err)
		}
	}
}

func TestUnknownMode(t *testing.T) {
	m := acking.Mode(7)
	if text, err := m.MarshalText(); err == nil || m.String() != "Mode(7)" {
		t.Errorf("%v marshals as %q, %v; want Mode(7) and an error", m, text, err)
	}
}

func TestFlag(t *testing.T) {
	var m acking.Mode
	flags := flag.NewFlagSet("worker", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.TextVar(&m, "acking", acking.Manual, "")
	if got := flags.Lookup("acking").DefValue; got != "manual" {
		t.Errorf("the default shows as %q", got)
	}
	if err := flags.Parse([]string{"-acking=AUTO"}); m != acking.Auto || err != nil {
		t.Errorf("-acking=AUTO gives %v, %v", m, err)
	}
	if flags.Parse([]string{"-acking=never"}) == nil {
		t.Error("-acking=never was accepted")
	}
}

func TestJSON(t *testing.T) {
	const text = `["auto","manual"]`
	var modes [2]acking.Mode
	if err := json.Unmarshal([]byte(text), &modes); modes != [2]acking.Mode{acking.Auto, acking.Manual} || err != nil {
		t.Fatalf("it reads as %v, %v", modes, err)
	}
	if got, err := json.Marshal(modes); string(got) != text || err != nil {
		t.Errorf("it is written as %s, %v", got, err)
	}
	if json.Unmarshal([]byte("[1]"), &modes) == nil {
		t.Error("a number was accepted")
	}
}
