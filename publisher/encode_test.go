package publisher_test

import (
	"errors"
	"fmt"

	"github.com/ackq/ackq/publisher"
)

func ExampleJSON() {
	m, err := publisher.JSON(struct{ Cents int }{250}) // set its ID or headers, and Publish it
	fmt.Println(m.ContentType, string(m.Body), err)

	_, err = publisher.JSON(make(chan int))
	fmt.Println(errors.Is(err, publisher.ErrInvalid))
	// Output:
	// application/json {"Cents":250} <nil>
	// true
}
