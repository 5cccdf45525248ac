package environ_test

import "testing"

func TestTheVariableOfAName(t *testing.T) {
	for name, part := range map[string]string{
		"orders.eu-west": "ORDERS_EU_WEST", "größe": "GR__E", "订单2": "__2", "a_workers": "A_WORKERS", "a_handler": "A_HANDLER", "queue": "QUEUE", "Q:1/x y": "Q_1_X_Y",
	} {
		s := parse(t, "ACKQ_QUEUE_"+part+"_PAUSED=1", "ACKQ_QUEUE_"+part+"_HANDLER_TIMEOUT=1s", "ACKQ_QUEUE_"+part+"_WORKERS=2")
		if err := s.CheckNames(name, "a"); err != nil || !s.Paused(name) || s.Paused("a") {
			t.Errorf("%s is not %s: %v", name, part, err)
		}
	}
}

func TestCheckNames(t *testing.T) {
	s := parse(t, "ACKQ_QUEUE_PAYMENT_WORKERS=2", "ACKQ_QUEUE_MAIL_PAUSED=no", "ACKQ_QUEUE_A_B_MODE=auto")
	says(t, s.CheckNames("payments", "a.b", "a\x1bb"), "ACKQ_QUEUE_PAYMENT_WORKERS matches no", "mean ACKQ_QUEUE_PAYMENTS_WORKERS?",
		"ACKQ_QUEUE_MAIL_PAUSED matches no", "[A_B PAYMENTS]", `ACKQ_QUEUE_A_B_MODE matches each of ["a\x1bb" "a.b"]`)
	says(t, s.CheckNames(), "ACKQ_QUEUE_MAIL_PAUSED", "unset it")
	if err := s.CheckNames("payment", "mail", "a.b", "", "a.b", "x.y", "x-y"); err != nil {
		t.Errorf("a name given twice, or two alike with no variable: %v", err)
	}
}
