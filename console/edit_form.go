package console

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

// An editForm has the values of the form's fields.
type editForm struct {
	Queue, Name string     // Name says which letter
	Self        url.Values // names the letter in a URL
	Error       string

	Type              string
	Body              string
	BodyNote          string // why the body has no text field, or empty
	Headers           []editHeader
	NewName, NewValue string
	Unreadable        bool
}

type editHeader struct {
	Name, Value   string
	Fixed, Remove bool // a Fixed one can only be removed
}

// fitsField reports whether a browser sends s back unchanged from a field of one line.
func fitsField(s string) bool { return display.IsText([]byte(s)) && !strings.ContainsAny(s, "\r\n") }

// newEditForm returns the form as it is first shown.
func newEditForm(l *chosen) *editForm {
	f := &editForm{Queue: l.Name, Name: l.ID, Self: l.Self, Type: strings.ToValidUTF8(l.Type, "?"), Unreadable: l.Unreadable}
	switch body, _ := letters.Decoded(&l.Message); {
	case l.Redacted: // its text would replace what is hidden
		f.BodyNote = "Parts of this letter are hidden, so its body can only be replaced as a whole."
	case !display.IsText(body):
		f.BodyNote = "The body is not text. Download it, change it, and choose the file here."
	case len(body) > maxEditable:
		f.BodyNote = "The body is too large for this page. Download it, change it, and choose the file here."
	default:
		f.Body = string(body)
	}
	for _, name := range slices.Sorted(maps.Keys(l.Headers)) {
		if value := letters.HeaderText(l.Headers[name]); fitsField(name) {
			f.Headers = append(f.Headers, editHeader{Name: name, Value: value, Fixed: !letters.CanSet(l.Headers[name]) || !fitsField(value)})
		}
	}
	return f
}

// sentEditForm returns the form as the browser has sent it. It needs no letter, so it can be shown again whatever has failed.
func sentEditForm(r *request) *editForm {
	f := &editForm{
		Queue: r.Form.Get("queue"), Self: r.URL.Query(), Type: r.PostForm.Get("type"), Body: r.PostForm.Get("body"),
		NewName: strings.TrimSpace(r.PostForm.Get("new-name")), NewValue: r.PostForm.Get("new-value"),
		Unreadable: r.PostForm.Has("allow-header-loss"),
	}
	if !r.PostForm.Has("body") {
		f.BodyNote = "To replace the body, choose the file again."
	}
	for _, name := range r.PostForm["header"] {
		f.Headers = append(f.Headers, editHeader{
			Name: name, Value: r.PostForm.Get("value:" + name), Fixed: !r.PostForm.Has("value:" + name), Remove: slices.Contains(r.PostForm["remove"], name),
		})
	}
	return f
}

// changesFrom returns only what differs from the form as it was shown. So a hidden value is not replaced by its mask.
func (f *editForm) changesFrom(shown *editForm) *letters.Edit {
	e := &letters.Edit{SetHeaders: map[string]string{}}
	if f.Type != strings.NewReplacer("\r", "", "\n", "").Replace(shown.Type) {
		e.Type = &f.Type
	}
	// A browser sends every line end as CRLF.
	toLF := strings.NewReplacer("\r\n", "\n", "\r", "\n")
	if body := toLF.Replace(f.Body); f.BodyNote == "" && shown.BodyNote == "" && body != toLF.Replace(shown.Body) {
		if e.Body = append([]byte{}, body...); strings.Contains(shown.Body, "\r\n") {
			e.Body = append([]byte{}, f.Body...)
		}
	}
	for _, h := range f.Headers {
		if h.Remove {
			e.RemoveHeaders = append(e.RemoveHeaders, h.Name)
		} else if !h.Fixed && !slices.Contains(shown.Headers, h) {
			e.SetHeaders[h.Name] = h.Value
		}
	}
	if f.NewName != "" {
		e.SetHeaders[f.NewName] = f.NewValue
	}
	return e
}
