package exactjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
)

// Unmarshal is [json.Unmarshal], but never rounds an integer. One that a float64 cannot
// hold becomes a [json.Number] in an interface, and is an error in a float64.
func Unmarshal(data []byte, v any) error {
	if !hasLongDigits(data) || !hasInexactInteger(data) {
		return json.Unmarshal(data, v)
	}
	found, err := decode(data, v)
	if err != nil || len(found) == 0 {
		return err
	}
	return checkFloats(data, reflect.TypeOf(v).Elem(), found)
}

// checkFloats returns an error if one of the large floats that were found is a rounded integer.
func checkFloats(data []byte, t reflect.Type, found map[float64]int) error {
	blanked, rounded := bytes.Clone(data), map[float64]string{}
	for integer := range inexactIntegers(blanked) {
		// Go and JavaScript write a large float as its shortest digits, padded with zeros.
		// That is not a rounded integer.
		f, _ := strconv.ParseFloat(string(integer), 64)
		if found[f] > 0 && strconv.FormatFloat(f, 'f', -1, 64) != string(integer) {
			rounded[f] = string(integer)
			copy(integer, "0"+string(bytes.Repeat([]byte(" "), len(integer)-1)))
		}
	}
	if len(rounded) == 0 {
		return nil
	}
	// Another number may give the same float. The float came from the integer if it
	// disappears when the integer is blanked.
	left, _ := decode(blanked, reflect.New(t).Interface())
	for f, integer := range rounded {
		if left[f] < found[f] {
			return fmt.Errorf("a float64 would round %.40s to %.0f; decode it into an int64 or a json.Number", integer, f)
		}
	}
	return nil
}

// decode keeps inexact integers in interfaces as Numbers. It returns how often each large float occurs in v.
func decode(data []byte, v any) (map[float64]int, error) {
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	if err := dec.Decode(v); err != nil {
		return nil, err
	}
	if len(bytes.TrimLeft(data[dec.InputOffset():], " \t\r\n")) > 0 {
		return nil, errors.New("there is more text after the top-level value")
	}
	var w walker
	w.walk(reflect.ValueOf(v), true)
	return w.floats, w.err
}
