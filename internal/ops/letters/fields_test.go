package letters

import (
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
)

// eachField calls visit for each field of l, with those of its Message.
func eachField(l *dlx.Letter, visit func(name string, v reflect.Value)) {
	for _, f := range reflect.VisibleFields(reflect.TypeFor[dlx.Letter]()) {
		if !f.Anonymous {
			visit(f.Name, reflect.ValueOf(l).Elem().FieldByIndex(f.Index))
		}
	}
}

func setField(t *testing.T, name string, v reflect.Value) {
	switch v.Interface().(type) {
	case time.Time:
		v.Set(reflect.ValueOf(noon.Add(time.Duration(len(name)))))
	case []byte:
		v.SetBytes([]byte(name))
	case bool:
		v.SetBool(true)
	case map[string]any:
		v.Set(reflect.ValueOf(map[string]any{
			"text": "caf\xe9", "": "", "none": nil, "small": int8(-1), "big": int64(1<<53 + 1), "raw": []byte{0xfe}, "when": noon.Local(),
			"price": amqp.Decimal{Scale: 2, Value: 199}, "deep": map[string]any{"list": []any{float32(1.5), true}},
		}))
	default:
		switch {
		case v.Kind() == reflect.String:
			v.SetString(name + "\xff")
		case v.CanInt():
			v.SetInt(int64(len(name)))
		case v.CanUint():
			v.SetUint(200)
		default:
			t.Fatalf("teach this test and the encoder the field %s", name)
		}
	}
}

func TestFieldsKeepAllOfALetter(t *testing.T) {
	var full, empty dlx.Letter
	eachField(&full, func(name string, v reflect.Value) { setField(t, name, v) })
	var e encoder
	for _, want := range []dlx.Letter{full, empty} {
		all, _ := e.encode(&want)
		got, err := all.decode()
		if err != nil {
			t.Fatal(err)
		}
		if got.Body = want.Body; !reflect.DeepEqual(*got, want) {
			t.Errorf("got  %+v\nwant %+v", *got, want)
		}
	}
}

func TestRefCoversAllThatARenewalKeeps(t *testing.T) {
	var l dlx.Letter
	eachField(&l, func(name string, v reflect.Value) {
		before := RefOf(&l)
		if setField(t, name, v); (RefOf(&l) == before) != (name == "UserID" || name == "TTL") {
			t.Errorf("with %s, the Ref went from %v to %v", name, before, RefOf(&l))
		}
	})
}

func TestRefTellsApartWhatReadsTheSame(t *testing.T) {
	seen := map[Ref]envelope.Message{}
	for _, m := range []envelope.Message{
		{Type: "ab"}, {Type: "a", ID: "b"}, {Headers: map[string]any{"n": "1"}}, {Headers: map[string]any{"n": int32(1)}},
		{Headers: map[string]any{"n": int64(1)}}, {Headers: map[string]any{"n": []byte("1")}}, {Headers: map[string]any{"n1": ""}},
	} {
		ref := RefOf(&dlx.Letter{Message: m})
		if other, ok := seen[ref]; ok {
			t.Errorf("%+v has the Ref of %+v", m, other)
		}
		seen[ref] = m
	}
}
