package hook

// Forgetful is embedded in a store of positions that loses one when retention
// passes it. It adds nothing to that type's API.
type Forgetful struct{}

func (Forgetful) hookForgetful() {}

// Forgets reports whether store embeds Forgetful.
func Forgets(store any) bool {
	_, ok := store.(interface{ hookForgetful() })
	return ok
}
