package integration_test

import (
	"reflect"
	"runtime"
	"strings"
	"testing"
)

// streamSuite is the scenarios that run over AMQP under their own names, and here once more with a Transport.
// It leaves out those that are about declaring, or about what only AMQP cannot do.
var streamSuite = []func(*testing.T){
	TestStreamResumesBelowTheLowestUnsettled,
	TestStreamStartingAtTheEndSurvivesAnOutageBeforeItsFirstMessage,
	TestStreamStartsAtTheStoredPositionElseAtFrom,
	TestStreamMoves,
	TestStreamCountsNothingFromBeforeAMoveUnderLoad,
	TestStreamBoundsWhatWaitsBehindAnUnsettledMessage,
	TestStreamWindowFollowsTheSizeOfMessages,
	TestStreamFlushesByCountAndByInterval,
	TestStreamRidesOutAFailingStore,
	TestStreamAutoModeAdvancesAsItHandsOut,
	TestStreamRetriesInPlaceAndThenDeadLetters,
	TestStreamKeepsItsPositionUntilTheDeadLetterIsConfirmed,
	TestStreamDrains,
	TestStreamNextFromManyGoroutines,
	TestStreamReaderEndsWithItsConn,
	TestStreamReadsNothingUntilItsStartIsStored,
	TestStreamAutoModeHandlerOutlivesAReconnect,
	TestStreamReportsAPositionThatRetentionRemoved,
	TestStreamReportsBeingOvertakenButNotTheGapsBetweenSegments,
	TestInspectorShowsThatRetentionRemovedTheFirstFewMessages,
	TestStreamThatIsMadeAgainIsReadFromItsBeginning,
	TestStreamReportsAPositionThatTheBrokerStoreLostToRetention,
	TestStreamGroupBalancesWithNoRepeats,
	TestStreamGroupSharesItsLocksWithAnOldWorker,
	TestStreamGroupNeedsNoPermissionToBalance,
	TestStreamGroupIsFencedInSQL,
	TestStreamGroupIsFencedInTheBrokersStore,
	TestStreamTransactionDoesNotUndoAnotherMembersRewind,
	TestStreamKeyOutlastsANewPassOfOneReader,
	TestUnassignKeepsTheLockWhileAKeyRuns,
	TestUnassignWithNoGroupWaitsForAKeyThatRuns,
	TestLockKeptForAnEnvelopeIsFreed,
	TestKeyedMemberLetsTheLastOneStopBeforeItStarts,
	TestStreamCommitAfterAnAbandonedCopyDoesNotHoldTheDrain,
	TestStreamIsNotReadyWhileADeadLetterWaits,
	TestStreamIsNotReadyWhileTheStoreHoldsItUp,
	TestStreamSaysThatItWaitsForTheBroker,
	TestStreamSaysWhatAnUnsettledMessageHoldsUp,
	TestStreamCountsWhatAutoModeDrops,
	TestStreamKeysGoWhereTheOfficialClientSendsThem,
	TestSuperStreamsAreThoseOfTheOfficialClient,
	TestStreamThatDiffersIsAnError,
	TestStreamAssignAndUnassign,
	TestStreamGroupReadsEachPartitionOneAtATime,
	TestStreamMemberThatLostItsLockTakesTheOthersPosition,
	TestDeletedPartitionMovesNoKey,
	TestLastPartitionDeletedBeforeAckqSawItGetsSafeAdvice,
	TestSuperStreamMadeAgainMayBeSmaller,
	TestPartitionDeletedUnderAPublisherFailsItsKeys,
	TestStreamIsReadByAUserWhoMayNotDeclarePassively,
	TestSuperStreamWhoseOtherNamesAreHidden,
	TestGroupWithAPositionNeedNotSeeItsMark,
	TestLockWhoseNodeIsDownIsNotAnotherMembers,
	TestWrappedBrokerStoreReportsAPositionLostToRetention,
	TestStoreThatWasResetStartsAtFrom,
	TestWrappedOffsetsCommitWithTheTransaction,
	TestNamedPartitionsAreReadAndWrittenByTheirKeys,
	TestHandlerMayUnassignItsOwnPartition,
	TestStreamStandbyTakesOverFromAKilledMember,
	TestADeletedStreamStaysDeleted,
	TestUnreadableMessageInAStream,
	TestRemoteControlOfAStreamGroup,
	TestTransactCommitsAStreamsPosition,
	TestTransactOnAStreamSpendsNoAttemptOnItsOwnConflicts,
	TestTelemetryOfAStreamReadWithNext,
}

func TestStreamSuiteNatively(t *testing.T) {
	mq.StreamURL(t)
	t.Parallel()
	for _, test := range streamSuite {
		_, name, _ := strings.Cut(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), ".Test")
		t.Run(name, test)
	}
}

// These are long, or must run alone.

func TestStreamSkipsNothingThroughTenKillsNatively(t *testing.T) {
	TestStreamSkipsNothingThroughTenKills(t)
}

func TestStreamBytesStayBoundedNatively(t *testing.T) {
	TestStreamBytesStayBoundedWhenLargeMessagesFollowSmallOnes(t)
}
