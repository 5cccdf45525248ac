// Package guard holds the tests of the module as a whole: its layers, what a
// worker links, and the code in its documentation.
package guard
