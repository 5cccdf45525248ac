package exactjson

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
)

// A walker goes through a value that was decoded with UseNumber. It turns the Numbers in interfaces
// into the float64 that json.Unmarshal gives, except inexact integers, and counts large floats.
type walker struct {
	floats map[float64]int
	path   map[pointer]bool // the caller's value may have had a cycle beforehand
	err    error
}

type pointer struct {
	to      reflect.Type
	address uintptr
}

// walk changes nothing unless convert is set.
func (w *walker) walk(v reflect.Value, convert bool) {
	if v.Kind() == reflect.Float64 {
		w.count(v.Float())
	}
	if !hasParts(v.Kind()) {
		return
	}
	// A type that decodes itself keeps its Numbers.
	if v.CanAddr() && v.Addr().Type().Implements(reflect.TypeFor[json.Unmarshaler]()) {
		convert = false
	}
	switch v.Kind() {
	case reflect.Interface:
		if inner := v.Elem(); convert && v.CanSet() && inner.IsValid() && inner.Type() == reflect.TypeFor[json.Number]() {
			w.toFloat(v, json.Number(inner.String()))
		} else {
			w.walk(inner, convert)
		}
	case reflect.Pointer:
		if p := (pointer{v.Type(), v.Pointer()}); !w.path[p] {
			if w.path == nil {
				w.path = map[pointer]bool{}
			}
			w.path[p] = true
			w.walk(v.Elem(), convert)
			delete(w.path, p)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if mayHoldFloat(v.Field(i).Kind()) && isEncoded(v.Type().Field(i)) {
				w.walk(v.Field(i), convert)
			}
		}
	case reflect.Slice, reflect.Array:
		if mayHoldFloat(v.Type().Elem().Kind()) {
			for i := range v.Len() {
				w.walk(v.Index(i), convert)
			}
		}
	case reflect.Map:
		if mayHoldFloat(v.Type().Elem().Kind()) && v.CanInterface() {
			item := reflect.New(v.Type().Elem()).Elem() // a map's own values cannot be set
			for entries := v.MapRange(); entries.Next(); {
				item.SetIterValue(entries)
				if w.walk(item, convert); convert {
					v.SetMapIndex(entries.Key(), item)
				}
			}
		}
	}
}

func (w *walker) toFloat(v reflect.Value, n json.Number) {
	if isInexactInteger(string(n)) {
		return
	}
	if f, err := n.Float64(); err != nil {
		w.err = fmt.Errorf("the number %.40s is beyond a float64", n)
	} else {
		v.Set(reflect.ValueOf(f))
	}
}

func (w *walker) count(f float64) {
	if math.Abs(f) < 1<<53 {
		return
	}
	if w.floats == nil {
		w.floats = map[float64]int{}
	}
	w.floats[f]++
}

func hasParts(k reflect.Kind) bool {
	return k == reflect.Interface || k == reflect.Pointer || k == reflect.Struct || k == reflect.Slice || k == reflect.Array || k == reflect.Map
}

func mayHoldFloat(k reflect.Kind) bool { return k == reflect.Float64 || hasParts(k) }
