package offset

// BeforeReplace has f call hook before it replaces a file. An error fails the write.
func (f *File) BeforeReplace(hook func(path string) error) {
	f.replace = func(path string, data []byte) error {
		if err := hook(path); err != nil {
			return err
		}
		return replaceFile(path, data)
	}
}
