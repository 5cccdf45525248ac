package exactjson

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"reflect"
	"unicode/utf8"
)

// maxDepth stops the walk at a cycle through a hidden field, which package json does not follow.
const maxDepth = 1000

// Marshal is [json.Marshal], but fails for a string that is not UTF-8.
func Marshal(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	// The escape alone proves nothing: a RawMessage may have had it.
	if bytes.Contains(data, []byte(`\ufffd`)) && hasInvalidString(reflect.ValueOf(v), 0) {
		return nil, errors.New("a string is not UTF-8; use []byte for binary data, or strings.ToValidUTF8")
	}
	return data, err
}

func hasInvalidString(v reflect.Value, depth int) bool {
	if depth++; !v.IsValid() || depth > maxDepth || encodesItself(v) {
		return false
	}
	switch v.Kind() {
	case reflect.String:
		return !utf8.ValidString(v.String())
	case reflect.Interface, reflect.Pointer:
		return hasInvalidString(v.Elem(), depth)
	case reflect.Struct:
		for i := range v.NumField() {
			if isEncoded(v.Type().Field(i)) && hasInvalidString(v.Field(i), depth) {
				return true
			}
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		for key, item := range v.Seq2() {
			if hasInvalidString(key, depth) || hasInvalidString(item, depth) {
				return true
			}
		}
	}
	return false
}

func encodesItself(v reflect.Value) bool {
	t := v.Type()
	if v.CanAddr() {
		t = reflect.PointerTo(t)
	}
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func isEncoded(f reflect.StructField) bool {
	return (f.IsExported() || f.Anonymous) && f.Tag.Get("json") != "-"
}
