package codes_test

import (
	"fmt"
	"testing"

	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestWrongCodeLeavesTheRequestPendingAndCountsTries(t *testing.T) {
	t.Parallel()
	for wrong, refusal := range map[int]string{4: "", 5: "locked_out"} {
		b := startWithLongCodes(t, testbed.People+testbed.Refunds, simulator.VerifyOptions{})
		id := b.Refund("ch_1", "30").Want(client.Pending).ID
		code := b.As(brokertest.Oncall).Code(id)
		for i := range wrong {
			b.As(brokertest.Oncall).Enter(id, noOnesCode).WantRefused("wrong_code").Says(fmt.Sprintf(`"tries_left":%d`, 4-i))
			if i == 1 { // A restart gives no try back, and loses neither the request nor its code.
				b.Restart()
			}
		}
		b.As(brokertest.Support).Status(id).Want(client.Pending)
		if r := b.As(brokertest.Oncall).Enter(id, code); r.Refusal() != refusal {
			t.Fatalf("the right code, after %d wrong ones: %s", wrong, r.JSON)
		}
		b.WantRefunded(int64(5-wrong) * 3000)
		if got := b.Twilio.Checks(); got != 5 {
			t.Fatalf("%d checks reached Twilio", got)
		}
	}
}

func TestLockOutFailsClosedAndSaysWhenToTryAgain(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.TwoApproverRefunds)
	id := b.Refund("ch_1", "100").Want(client.Pending).ID
	code := b.As(brokertest.Oncall).Code(id)
	for range 4 {
		b.As(brokertest.Oncall).Enter(id, "0000").WantRefused("wrong_code")
	}
	b.As(brokertest.Oncall).Enter(id, "0000").WantRefused("wrong_code").Says("0 tries left", "can be sent after")
	b.As(brokertest.Oncall).Enter(id, code).WantRefused("locked_out").Says("retry_at")
	b.As(brokertest.Oncall).SendCode(id).WantRefused("locked_out").Says("can be sent after")
	b.WantRefunded(0)
	if b.Twilio.Checks() != 5 {
		t.Fatalf("%d checks reached Twilio", b.Twilio.Checks())
	}
	b.As(brokertest.Second).Enter(id, b.As(brokertest.Second).Code(id)).Want(client.Done)
	b.WantRefunded(10000)
}

func TestLostRepliesFromTwilioApproveNothing(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "100").Want(client.Pending).ID
	code := b.As(brokertest.Oncall).Code(id)
	b.Twilio.Arm(simulator.Fault{Kind: simulator.DropReply, Path: "/VerificationCheck"})
	b.As(brokertest.Oncall).Enter(id, code).WantRefused("provider_lost").Says("new code now")
	b.As(brokertest.Oncall).Enter(id, code).WantRefused("no_code")
	b.WantRefunded(0)
	b.As(brokertest.Oncall).SendCode(id).WantOK()
	b.As(brokertest.Oncall).Approve(id).Want(client.Done)

	b.Twilio.Arm(simulator.Fault{Kind: simulator.DropReply, Path: "/Verifications"})
	id = b.Refund("ch_2", "100").Want(client.Pending).ID
	awaitCodeRecord(b, id, "provider_lost")
	b.As(brokertest.Oncall).Enter(id, b.Twilio.Code(testbed.Phone)).WantRefused("provider_lost")
	b.WantRefunded(10000)
}
